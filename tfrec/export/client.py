"""A gRPC client for TF Serving."""

from collections.abc import Callable
from typing import Any

import grpc
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from tfrec.export.archive import Arrays
from tfrec.export.calls import Call, Calls
from tfrec.export.exported import Answers, ExportedModel

_ERRORS: dict[Any, tuple[type[Exception], str]] = {
    grpc.StatusCode.DEADLINE_EXCEEDED: (TimeoutError, "did not answer in time"),
    grpc.StatusCode.UNAVAILABLE: (ConnectionError, "can't be reached"),
    grpc.StatusCode.NOT_FOUND: (LookupError, "has no such model or version"),
    grpc.StatusCode.INVALID_ARGUMENT: (ValueError, "refused the request"),
    grpc.StatusCode.FAILED_PRECONDITION: (ValueError, "has no such signature"),
}


def predict_request(name: str, signature: str, inputs: Arrays, version: int | None = None) -> Any:
    request = predict_pb2.PredictRequest()
    request.model_spec.name, request.model_spec.signature_name = name, signature
    if version is not None:
        request.model_spec.version.value = version
    for key, values in inputs.items():
        request.inputs[key].CopyFrom(tf.make_tensor_proto(values))
    return request


class Client(ExportedModel):
    """A model in TF Serving, with the model's own verbs and DataFrames.

    Args:
        address: The server's gRPC `host:port`.
        name: The model's name on the server.
        version: A version to pin; by default the latest, whose columns and rules it follows.
        timeout: The deadline of each request, in seconds.
        tls: True to use TLS with the system's roots, or `grpc.ssl_channel_credentials(...)`.

    Raises:
        ConnectionError: If a call can't reach the server.
        TimeoutError: If it misses its deadline.
        LookupError: If the server has no such model.
        ValueError: If the request is not valid.

    Examples:
        >>> with Client("localhost:8500", "movies") as movies:
        ...     movies.recommend([1, 2], k=10)
    """

    def __init__(
        self,
        address: str,
        name: str,
        version: int | None = None,
        timeout: float = 5.0,
        tls: bool | grpc.ChannelCredentials = False,
    ) -> None:
        self.address, self.name, self.version, self.timeout = address, name, version, timeout
        options = [("grpc.max_receive_message_length", 2**28)]
        if tls:
            self._channel = grpc.secure_channel(
                address, grpc.ssl_channel_credentials() if tls is True else tls, options
            )
        else:
            self._channel = grpc.insecure_channel(address, options)
        self._service = prediction_service_pb2_grpc.PredictionServiceStub(self._channel)
        self._described_version = 0
        super().__init__(self._predict, self._channel.close)

    def _predict(self, signature: str, inputs: Arrays) -> Arrays:
        try:
            response = self._service.Predict(
                predict_request(self.name, signature, inputs, self.version), timeout=self.timeout
            )
        except grpc.RpcError as error:
            kind, problem = _ERRORS.get(
                error.code(), (RuntimeError, f"failed with {error.code().name}")
            )
            raise kind(
                f"The server at {self.address} {problem} (model {self.name!r}): {error.details()}"
            ) from error
        answering = response.model_spec.version.value
        if signature == "describe":
            self._described_version = answering
        elif answering != self._described_version:
            self._calls = None
        return {key: tf.make_ndarray(tensor) for key, tensor in response.outputs.items()}

    def _ask(self, make_call: Callable[[Calls], Call]) -> tuple[Calls, Call, Answers]:
        """Asks again if the call was made for a version that the server has since replaced."""
        calls = self.calls
        try:
            answered = super()._ask(make_call)
        except (TypeError, ValueError):  # the new version may take what the old one did not
            self._calls = None
            if self.calls.description == calls.description:
                raise
        else:
            if self.calls.description == calls.description:
                return answered
        return super()._ask(make_call)
