"""How many cores this process may use."""

from functools import cache

from joblib import cpu_count


@cache
def usable_cores() -> int:
    """The least of the machine's cores, the affinity mask and the container's CPU quota."""
    return int(cpu_count())
