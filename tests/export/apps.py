"""What an app does to call a TFLite file."""

import json

import numpy as np
import pandas as pd
from ai_edge_litert.interpreter import Interpreter


class App:
    def __init__(self, path):
        self.maps = json.loads(path.with_name(path.name + ".json").read_text())
        self.number = {item: n + 1 for n, item in enumerate(self.maps["items"])}
        self.runner = Interpreter(str(path)).get_signature_runner()

    def recommend(self, history, users, k, exclude=(), device="phone", **more):
        """The lists with raw ids. `more` are further inputs."""

        def by_user(column, dtype):
            return padded([column[(history["user"] == user).to_numpy()] for user in users], dtype)

        inputs = {"history": by_user(history["item"].map(self.number), np.int32), **more}
        inputs["k"] = np.int32([k])
        inputs["exclude"] = padded([[self.number[x] for x in exclude]] * len(users), np.int32)
        devices = self.maps["context"].get("context_device")
        for name, details in self.runner.get_input_details().items():
            if name == "context_device":
                inputs[name] = np.int32([devices[device]] * len(users))
            elif name == "history_context_device":
                inputs[name] = by_user(history["device"].map(devices), np.int32)
            elif name not in inputs:
                inputs[name] = by_user(history[name.removeprefix("history_")], details["dtype"])
        outputs = self.runner(**inputs)
        assert np.isfinite(outputs["scores"]).all() and outputs["items"].shape == (len(users), k)
        row, place = np.nonzero(outputs["items"])
        items = np.array(self.maps["items"])[outputs["items"][row, place] - 1]
        scores = outputs["scores"][row, place]
        return pd.DataFrame(
            {"user": np.array(users)[row], "item": items, "score": scores, "rank": place + 1}
        )

    def rule_inputs(self, rules_by_row):
        rows = [list(self._entries(**rules)) for rules in rules_by_row]
        names = {"rule": np.int32, "rule_attribute": np.int32, "rule_value": np.int32}
        return {
            name: padded([[entry[n] for entry in row] for row in rows], dtype)
            for n, (name, dtype) in enumerate((names | {"rule_number": np.float32}).items())
        }

    def _entries(self, where, at_most, boost):
        def entry(kind, attribute, value=None, number=0):
            code = 0 if value is None else self.maps["values"][attribute][str(value).lower()]
            number = number.timestamp() if isinstance(number, pd.Timestamp) else number
            return self.maps["rules"][kind], self.maps["attributes"][attribute], code, number

        for name, rule in where.items():
            if isinstance(rule, dict):
                yield from (entry(end, name, number=bound) for end, bound in rule.items())
            else:
                values = (rule or [None]) if isinstance(rule, list) else [rule]
                yield from (entry("is", name, value) for value in values)
        yield from (entry("at_most", name, number=count) for name, count in at_most.items())
        for name, factors in boost.items():
            yield from (entry("boost", name, *pair) for pair in factors.items())


def padded(rows, dtype):
    width = max(1, *map(len, rows))
    return np.array([[*row, *[0] * (width - len(row))] for row in rows], dtype)
