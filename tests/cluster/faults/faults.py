"""Each fault strikes a node, lasts while its context is open, and may leave processes to start."""

import shutil
from contextlib import ExitStack, contextmanager

from tests.cluster.faults.testbed import CLIENTS, ETCD


@contextmanager
def kill(bed, node, rng):
    node.kill()
    yield


@contextmanager
def stop(bed, node, rng):
    assert node.stop() == 0
    yield


def pause(bed, node, rng):
    return node.paused()


@contextmanager
def wipe(bed, node, rng):
    """It comes back at once, at the same address, with an empty disk."""
    node.kill()
    shutil.rmtree(node.folder)
    node.start()
    yield


def mute(bed, node, rng):
    """It hears everyone, and nobody hears it."""
    others = [CLIENTS, ETCD, *bed.peers(node)]
    return bed.blocked([(node, other) for other in others], loses=rng.random() < 0.5)


def deafen(bed, node, rng):
    """Everyone hears it, and it hears nobody."""
    others = [CLIENTS, ETCD, *bed.peers(node)]
    return bed.blocked([(other, node) for other in others], loses=rng.random() < 0.5)


def isolate(bed, node, rng):
    """Only clients reach it, so it cannot learn that it has been replaced."""
    others = [ETCD, *bed.peers(node)]
    directions = [way for other in others for way in ((node, other), (other, node))]
    return bed.blocked(directions, loses=rng.random() < 0.5)


def mute_to_peers(bed, node, rng):
    """It keeps etcd, so it and its followers can each try to take the other out."""
    return bed.blocked([(node, peer) for peer in bed.peers(node)], loses=rng.random() < 0.5)


def block_one_link(bed, node, rng):
    direction = rng.sample([node, rng.choice(bed.peers(node))], 2)
    return bed.blocked([tuple(direction)], loses=rng.random() < 0.5)


@contextmanager
def kill_etcd(bed, node, rng):
    for member in bed.members:
        member.kill()
    yield


@contextmanager
def pause_etcd(bed, node, rng):
    with ExitStack() as stack:
        for member in rng.sample(bed.members, rng.choice([2, 3])):
            stack.enter_context(member.paused())
        yield


@contextmanager
def kill_machine(bed, node, rng):
    """A member of etcd goes with the node."""
    rng.choice(bed.members).kill()
    node.kill()
    yield


@contextmanager
def pause_machine(bed, node, rng):
    with rng.choice(bed.members).paused(), node.paused():
        yield
