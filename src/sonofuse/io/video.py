"""Videos, through OpenCV, whose FFmpeg is built without GPL parts."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.io.annotations import frame_times
from sonofuse.io.proxy import ImageProxy
from sonofuse.io.reading import MAX_FRAMES, check_size, cut_short, extra

VIDEOS = (".avi", ".mp4", ".m4v", ".mov", ".mkv", ".wmv", ".mpg", ".mpeg")
# FFmpeg goes by content, and would follow a playlist to other files or hosts.
_CONTAINERS = "avi,mov,matroska,asf,mpeg,mpegts,mpegvideo,h264,hevc"
_OPTIONS = {
    "OPENCV_FFMPEG_CAPTURE_OPTIONS": f"protocol_whitelist;file|format_whitelist;{_CONTAINERS}",
    "OPENCV_FFMPEG_LOGLEVEL": "-8",
    "OPENCV_LOG_LEVEL": "SILENT",
}


def open_video(path: Path, name: object) -> ImageProxy:
    """Frames are decoded in order, because seeking is inexact."""
    with extra("video", name, "is a video"), _options():
        import cv2

    def opened() -> cv2.VideoCapture:
        with _options():
            return cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)

    video, times, lock = opened(), list[float](), threading.Lock()
    if not video.isOpened():
        raise InputError(
            name, "is damaged, or is a video that cannot be decoded", "Export it as MP4 or AVI again."
        )
    width, height, stated = (
        int(video.get(key))
        for key in (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FRAME_COUNT)
    )
    check_size(name, (width, height), max(stated, 1))
    while len(times) <= MAX_FRAMES and video.grab():
        times.append(video.get(cv2.CAP_PROP_POS_MSEC))
    if not times or (
        path.suffix.lower() in VIDEOS[:4] and len(times) < stated
    ):  # the others only estimate it
        raise cut_short(name)
    position = len(times)

    def read(index: int) -> np.ndarray:
        nonlocal video, position
        with lock:
            if index < position:
                video, position = opened(), 0
            for _ in range(index - position):
                video.grab()
            is_read, picture = video.read()
            position = index + 1
        if not is_read:
            raise cut_short(name)
        return picture[None, ..., ::-1]

    return ImageProxy(Grid((width, height)), read, len(times), times=frame_times(times, len(times)))


@contextmanager
def _options() -> Iterator[None]:
    """OpenCV takes them only from the environment, which is left as it was for the user's own videos."""
    before = {key: os.environ[key] for key in _OPTIONS if key in os.environ}
    os.environ.update(_OPTIONS)
    try:
        yield
    finally:
        for key in _OPTIONS:
            os.environ.pop(key, None)
        os.environ.update(before)
