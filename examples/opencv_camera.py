"""Adds edgetailor to an OpenCV loop. Usage: python opencv_camera.py [VIDEO]"""

import sys

import cv2

from edgetailor_client import Client

capture = cv2.VideoCapture(sys.argv[1] if len(sys.argv) > 1 else 0)
with Client() as client:
    while (frame := capture.read()[1]) is not None:
        result = client.classify(frame, camera="gate", colour="bgr")
        print(result.steady_label, f"{result.confidence:.0%}")
