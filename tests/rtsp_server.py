"""Just enough of an RTSP camera: H.264 over the TCP connection, behind a password."""

import base64
import itertools
import socket
import struct
import threading
import time
from contextlib import suppress
from fractions import Fraction

import av

FPS = 25
SESSION = "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=test\r\nt=0 0\r\n"
SDP = SESSION + "m=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"
TRANSPORT = "Transport: RTP/AVP/TCP;unicast;interleaved=0-1"


class RtspServer:
    def __init__(self, port, login, picture):
        self._login, self._picture = base64.b64encode(login.encode()), picture
        self._listener, self._stopping = socket.create_server(("127.0.0.1", port)), threading.Event()
        self._listener.settimeout(0.1)
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()

    def __exit__(self, *exception):
        self._stopping.set()
        self._thread.join()
        self._listener.close()

    def _run(self):
        while not self._stopping.is_set():
            with suppress(OSError), self._listener.accept()[0] as connection:
                connection.settimeout(5)
                while request := connection.recv(4096):
                    if self._answer(connection, request) == b"PLAY":
                        self._play(connection)
                        break

    def _answer(self, connection, request):
        method, number = request.split()[0], request.split(b"CSeq: ")[1].split()[0].decode()
        if self._login not in request:
            connection.sendall(
                f'RTSP/1.0 401 No\r\nCSeq: {number}\r\nWWW-Authenticate: Basic realm="x"\r\n\r\n'.encode()
            )
            return None
        body = SDP if method == b"DESCRIBE" else ""
        headers = f"CSeq: {number}\r\nSession: 1\r\n{TRANSPORT}\r\nContent-Length: {len(body)}"
        connection.sendall(f"RTSP/1.0 200 OK\r\n{headers}\r\n\r\n{body}".encode())
        return method

    def _play(self, connection):
        encoder, sequence = av.CodecContext.create("libx264", "w"), itertools.count()
        (encoder.height, encoder.width), encoder.pix_fmt = self._picture.shape[:2], "yuv420p"
        encoder.time_base, encoder.options = Fraction(1, FPS), {"tune": "zerolatency", "g": "5", "crf": "12"}
        for number in itertools.takewhile(lambda _: not self._stopping.is_set(), itertools.count()):
            frame = av.VideoFrame.from_ndarray(self._picture, "rgb24")
            frame.pts = number
            units = [unit for packet in encoder.encode(frame) for unit in bytes(packet).split(b"\0\0\1")[1:]]
            for unit in units:
                header = struct.pack(
                    ">BBHII", 0x80, 96 | 0x80 * (unit is units[-1]), next(sequence), number * 90000 // FPS, 1
                )
                connection.sendall(struct.pack(">cBH", b"$", 0, len(header + unit)) + header + unit)
            time.sleep(1 / FPS)
