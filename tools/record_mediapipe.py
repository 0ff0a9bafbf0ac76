"""Writes tests/kernels/recorded/face_mesh.json: MediaPipe's landmarks with the attention model.

python -m venv oracle && oracle/bin/pip install mediapipe==0.10.14
oracle/bin/python tools/record_mediapipe.py

The picture is cut from Matplotlib's portrait of Grace Hopper, at the size that the model takes.
"""

import json
from pathlib import Path

import numpy as np
from matplotlib.cbook import get_sample_data
from mediapipe.framework import calculator_pb2
from mediapipe.framework.formats.rect_pb2 import NormalizedRect
from mediapipe.python.solution_base import PacketDataType, SolutionBase
from PIL import Image

TARGET = Path(__file__).resolve().parents[1] / "tests" / "kernels" / "recorded" / "face_mesh.json"


def main() -> None:
    portrait = Image.open(str(get_sample_data("grace_hopper.jpg", asfileobj=False)))
    face = np.ascontiguousarray(np.asarray(portrait)[30:414:2, 70:454:2])
    graph = calculator_pb2.CalculatorGraphConfig(
        input_stream=["image", "roi"], output_stream=["landmarks"], input_side_packet=["attention"]
    )
    graph.node.add(
        calculator="FaceLandmarkCpu",
        input_stream=["IMAGE:image", "ROI:roi"],
        input_side_packet=["WITH_ATTENTION:attention"],
        output_stream=["LANDMARKS:landmarks"],
    )
    whole = NormalizedRect(x_center=0.5, y_center=0.5, width=1, height=1)
    hints = {"image": PacketDataType.IMAGE_FRAME}
    settings = {"side_inputs": {"attention": True}, "stream_type_hints": hints}
    with SolutionBase(graph_config=graph, **settings) as solution:
        found = solution.process({"image": face, "roi": whole}).landmarks.landmark
    pixels = [[round(len(face) * value, 3) for value in (point.x, point.y)] for point in found]
    TARGET.write_text(json.dumps(pixels) + "\n")


if __name__ == "__main__":
    main()
