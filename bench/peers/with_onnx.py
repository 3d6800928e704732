"""Inference on an exported network, in ONNX Runtime and in OpenVINO."""

import os
import threading
from pathlib import Path
from typing import Any

import numpy as np
from batching import measure_crowd
from trial import CORES, Arrays, Call, Trial, run


def in_onnxruntime(model: Path, threads: int) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read as the library loads.
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def in_openvino(model: Path, goal: str) -> Any:
    import openvino

    # Unless told, it computes in bf16 wherever the processor can.
    settings = {"PERFORMANCE_HINT": goal, "INFERENCE_PRECISION_HINT": "f32"}
    return openvino.Core().compile_model(model, "CPU", settings)


def onnxruntime_inference(model: Path, feed: Arrays) -> Call:
    session = in_onnxruntime(model, CORES)
    return lambda: session.run(None, feed)


def openvino_inference(model: Path, feed: Arrays) -> Call:
    request = in_openvino(model, "LATENCY").create_infer_request()
    return lambda: request.infer(feed, share_inputs=True, share_outputs=True).to_tuple()


# Each makes a call that runs a model on all cores. Dropping the call ends its threads.
INFERENCES = {"onnxruntime": onnxruntime_inference, "openvino": openvino_inference}


def channels_first(trial: Trial) -> Any:
    x = trial.inputs()["x"]
    return np.ascontiguousarray(x.transpose(0, 3, 1, 2) if x.ndim == 4 else x)


def channels_last(y: Any) -> Any:
    return y.transpose(0, 2, 3, 1) if y.ndim == 4 else y


def infer(trial: Trial) -> None:
    feed = {"x": channels_first(trial)}
    for peer, inference in INFERENCES.items():
        trial.measure(peer, inference(trial.onnx_file(), feed))


def crowd(trial: Trial) -> None:
    """With more callers than cores, both do best when each call stays on one thread."""
    session = in_onnxruntime(trial.onnx_file(), 1)
    measure_crowd(trial, "onnxruntime", channels_first(trial), lambda x: session.run(None, {"x": x}))
    model, own = in_openvino(trial.onnx_file(), "THROUGHPUT"), threading.local()

    def evaluate(x: Any) -> Any:
        if not hasattr(own, "request"):
            own.request = model.create_infer_request()
        return own.request.infer({"x": x}, share_inputs=True).to_tuple()

    measure_crowd(trial, "openvino", channels_first(trial), evaluate)


if __name__ == "__main__":
    run({"crowd": crowd, **dict.fromkeys(["tower", "resnet50", "encoder", "wide"], infer)}, channels_last)
