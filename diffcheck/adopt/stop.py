"""Why a run of a test is cut short. No `except Exception` in the test can catch these."""


class Stop(BaseException):
    pass


class TooLarge(Stop):
    pass


class OutOfTime(Stop):
    pass


class Compiling(Stop):
    """It will be run again, once another process has compiled what it needs."""


class Unsearchable(Stop):
    """The message says why, after "it"."""
