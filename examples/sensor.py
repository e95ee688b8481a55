"""Classifies a sensor's readings, given as one line of comma-separated channels a step.

Usage: python sensor.py STEPS < /dev/ttyACM0, where STEPS is the length of the windows that the model was trained on.
"""

import sys
from collections import deque

import numpy as np

from edgetailor_client import Client

steps = int(sys.argv[1])
window = deque(maxlen=steps)
with Client() as client:
    for number, line in enumerate(sys.stdin, 1):
        window.append([float(value) for value in line.split(",")])
        if len(window) == steps and number % (steps // 2) == 0:
            print(client.classify(np.array(window), camera="pump").label)
