from ._catalogue import Profile as Profile
from ._catalogue import run as run
from ._catalogue import stored as stored
from ._sweep import sweep as sweep
