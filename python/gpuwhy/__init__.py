"""Ask why a GPU program is slow, from a notebook or a test. Start with `gpuwhy.open("train.gpuwhy").report()`."""

from ._answer import Answer, Viewer
from ._engine import Error, ProfileWarning
from ._profile import Profile, open

__all__ = ["Answer", "Error", "Profile", "ProfileWarning", "Viewer", "open"]
