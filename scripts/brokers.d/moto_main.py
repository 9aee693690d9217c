"""Runs moto's server, with two changes that bring it closer to AWS's documents."""

import logging
import threading
import time

import moto.server
import moto.sns.models
from moto.sqs.models import SQSBackend

# moto fixes SNS messages at 256 KiB, where AWS lets a topic raise that to 1 MiB.
# The proxy enforces each topic's own limit.
moto.sns.models.MAXIMUM_MESSAGE_LENGTH = 1 << 20

receive_once = SQSBackend.receive_message
receiving = threading.Lock()


def receive(self, name, count, wait, *rest, **more):
    """Keeps a FIFO group's order when its visibility runs out.

    moto unlocks such a group only as it walks past its messages, so the next
    reader begins with the second. This unlocks them all first.
    """
    end = time.time() + wait
    while True:
        queue = self.get_queue(name)
        with receiving:
            queue.pending_messages.difference_update([m for m in list(queue.pending_messages) if m.visible])
            got = receive_once(self, name, count, 0, *rest, **more)
        if got or time.time() >= end:
            return got
        queue.wait_for_messages(0.2)


SQSBackend.receive_message = receive
logging.getLogger("werkzeug").setLevel(logging.WARNING)
moto.server.main()
