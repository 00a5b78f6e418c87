"""Takes saved networks with a wrong graph and a right checksum through parse, compile and run.

python -m tests.tools.damage BACKEND MUTATIONS [SEED] reports as tests.tflite.damage does.
"""

import random
import sys

from tests.tflite.damage import survey
from tests.tools.networks import accumulator, classifier
from tests.tools.test_saving import edited, serialized

NUMBERS = (-1, 0, 1, 2, 3, 65536, 2**31, 2**70, 0.5)
OTHERS = (None, True, "", "int32", [], [1], [[]], {}, {"float": "nan"}, {"os": 1})


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places(value[key])


def main(backend, mutations, seed=0):
    source, networks = random.Random(int(seed)), (classifier(), accumulator())

    def mutate(document):
        container, key = source.choice(list(places(document["graph"])))
        if source.random() < 0.2:
            del container[key]
        else:
            container[key] = source.choice(NUMBERS + OTHERS)

    damaged = (edited(source.choice(networks), mutate) for _ in range(int(mutations)))
    survey(serialized(networks[0]), damaged, backend)


if __name__ == "__main__":
    main(*sys.argv[1:])
