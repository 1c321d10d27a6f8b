"""Runs the given notebooks, each in an empty folder, and stores their results in them."""

import re
import sys
import tempfile

import nbclient
import nbformat

for path in sys.argv[1:]:
    print(path)
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        nbclient.execute(notebook, cwd=folder, record_timing=False, coalesce_streams=True)
    # Warnings and TensorFlow's logs name this machine's paths, so they are not stored.
    for cell in notebook.cells:
        for stream in [x for x in cell.get("outputs", []) if x.output_type == "stream"]:
            stream.text = re.sub(r"(?m)^INFO:tensorflow:.*\n", "", stream.text)
            if stream.name == "stderr" or not stream.text:
                cell.outputs.remove(stream)
    notebook.metadata.pop("widgets", None)
    notebook.metadata.language_info = {"name": "python"}
    nbformat.write(notebook, path)
