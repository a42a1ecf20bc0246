"""Opening a GPU takes half a second, so an idle core does that for the next worker."""

from collections.abc import Callable

from . import channel, hangs
from .cores import sharing
from .server import Forked, Server
from .worker import WarmUp


def take_spare(server: Server, warm_up: WarmUp, launch: Callable[[int, int], int]) -> Forked | None:
    if sharing():
        return None
    spare = server.spares.pop(warm_up.device, None)
    if spare is None or hangs.vital_signs(spare.pid).has_ended:
        spare = Forked.by(launch)
    following = server.spares[warm_up.device] = Forked.by(launch)
    channel.send(following.connection, warm_up)
    return spare
