"""The random choices that the generator makes."""

import random


class Dice:
    def __init__(self, seed):
        self._random = random.Random(seed)

    def integer(self, low, high):
        """Both ends are included."""
        return self._random.randint(low, high)

    def aside(self):
        """Dice for a further choice, whose throws leave all of these dice's later ones as they were."""
        return Dice(hash(self._random.getstate()[1]))

    def offset(self, reach):
        return self.integer(-reach, reach)

    def chance(self, percent):
        return self.integer(0, 99) < percent

    def pick(self, options):
        return self._random.choice(list(options))

    def weighted(self, weights):
        return self.pick(option for option, weight in weights.items() for _ in range(weight))

    def shuffled(self, items):
        return self._random.sample(items, len(items))
