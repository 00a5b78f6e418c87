"""Takes saved networks with a wrong graph and a right checksum through parse, compile and run.

python -m tests.tools.damage NETWORK BACKEND MUTATIONS [SEED] reports as tests.tflite.damage does.
"""

import random
import sys

from tests.tflite.damage import survey
from tests.tools import networks
from tests.tools.test_saving import edited, serialized

NUMBERS = (-1, 0, 1, 2, 3, 65536, 2**31, 2**70, 0.5)
OTHERS = (None, True, "", "int32", [], [1], [[]], {}, {"float": "nan"}, {"os": 1})


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places(value[key])


def main(name, backend, mutations, seed=0):
    source, network = random.Random(int(seed)), getattr(networks, name)()

    def mutate(document):
        container, key = source.choice(list(places(document["graph"])))
        if source.random() < 0.2:
            del container[key]
        else:
            container[key] = source.choice(NUMBERS + OTHERS)

    damaged = (edited(network, mutate) for _ in range(int(mutations)))
    survey(serialized(network), damaged, backend)


if __name__ == "__main__":
    main(*sys.argv[1:])
