"""Turn one streak-camera image from compressed ultrafast photography (CUP) into a video.

```python
result = unfold.reconstruct("streak.tif", "static.tif", dark="dark.tif")
result.video  # (T, H, W), in the camera's counts
```
"""

import lazy_loader

__version__ = "0.2.0"

# `__init__.pyi` lists the public names. Each is imported on first use: torch takes seconds to load, and
# `cup-unfold --help` does not need it.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
