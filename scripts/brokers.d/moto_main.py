"""Runs moto's server, with changes that bring it closer to AWS's documents."""

import logging
import threading
import time
from unittest import mock

import moto.server
import moto.sns.models
import moto.sqs.models
from moto.sqs.models import Queue, SQSBackend

# moto fixes SNS messages at 256 KiB, where AWS lets a topic raise that to 1 MiB.
# The proxy enforces each topic's own limit.
moto.sns.models.MAXIMUM_MESSAGE_LENGTH = 1 << 20

receive_once = SQSBackend.receive_message
turn = threading.RLock()


def in_turn(method):
    """moto changes a queue from many threads, and two deletes can undo a send."""

    def locked(*args, **kwargs):
        with turn:
            return method(*args, **kwargs)

    return locked


def stopped_clock():
    now = moto.sqs.models.unix_time_millis()
    return mock.patch.object(moto.sqs.models, "unix_time_millis", lambda: now)


def receive(self, name, count, wait, *rest, **more):
    """Keeps a FIFO group's order when its visibility runs out.

    moto unlocks such a group only as it walks past its messages, so the next
    reader begins with the second. This settles which groups are locked first, and
    stops the clock so that no visibility runs out during the walk.
    """
    end = time.time() + wait
    while True:
        queue = self.get_queue(name)
        with turn, stopped_clock():
            queue._pending_messages = {m for m in queue._messages if not m.visible}
            got = receive_once(self, name, count, 0, *rest, **more)
        if got or time.time() >= end:
            return got
        queue.wait_for_messages(0.2)


SQSBackend.receive_message = receive
SQSBackend.change_message_visibility = in_turn(SQSBackend.change_message_visibility)
Queue.add_message = in_turn(Queue.add_message)
Queue.delete_message = in_turn(Queue.delete_message)
logging.getLogger("werkzeug").setLevel(logging.WARNING)
moto.server.main()
