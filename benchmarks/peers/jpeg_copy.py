"""The least that a torch program can do to a photo. Usage: jpeg_copy.py INPUT OUTPUT"""

import sys

import torch  # noqa: F401
from PIL import Image

Image.open(sys.argv[1]).save(sys.argv[2], quality=95)
