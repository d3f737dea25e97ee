"""Connectionist temporal classification: from a score for each label at each step, to a sequence of labels.

A character spans several steps, so repeats count once. Label 0 is the blank, and one between two repeats is what makes
a double letter.
"""

import numpy as np

from dnn.graph import Array

BLANK = 0


def decode_greedily(scores: Array) -> list[int]:
    """What the best label of each step spells."""
    labels = scores.argmax(axis=1)
    is_new = np.diff(labels, prepend=BLANK) != 0
    return list(labels[is_new & (labels != BLANK)].tolist())


def decode_by_beam_search(log_probabilities: Array, beam_size: int, labels_tried: int = 0) -> list[int]:
    """The likeliest text, summed over all the paths that spell it, as far as a beam of prefixes can tell.

    Each step tries only its `labels_tried` best labels, or all if that is 0.
    """
    prefixes: list[tuple[int, ...]] = [()]
    # The log probability of each prefix's paths, apart for those that end in a blank and those that end in a letter.
    in_blank, in_letter = np.zeros(1), np.full(1, -np.inf)
    for step in log_probabilities.astype(float):
        if labels_tried > 0:
            step[np.argsort(-step, kind="stable")[labels_tried:]] = -np.inf
        count, totals = len(prefixes), np.logaddexp(in_blank, in_letter)
        lasts = [prefix[-1] if prefix else BLANK for prefix in prefixes]

        longer = totals[:, None] + step
        longer[np.arange(count), lasts] = in_blank + step[lasts]
        longer[:, BLANK] = -np.inf
        in_blank, in_letter = totals + step[BLANK], in_letter + step[lasts]
        # A prefix that grows into another of the beam is no new candidate: its paths join that one's.
        places = {prefix: place for place, prefix in enumerate(prefixes)}
        for place, prefix in enumerate(prefixes):
            if prefix and (parent := places.get(prefix[:-1])) is not None:
                in_letter[place] = np.logaddexp(in_letter[place], longer[parent, prefix[-1]])
                longer[parent, prefix[-1]] = -np.inf

        totals = np.append(np.logaddexp(in_blank, in_letter), longer)
        best = np.argpartition(-totals, min(beam_size, len(totals)) - 1)[:beam_size]
        best = best[totals[best] > -np.inf]
        same, grown = best[best < count], best[best >= count]
        parents, labels = np.divmod(grown - count, len(step))
        prefixes = [prefixes[n] for n in same] + [(*prefixes[n], label) for n, label in zip(parents, labels.tolist())]
        in_blank = np.append(in_blank[same], np.full(len(grown), -np.inf))
        in_letter = np.append(in_letter[same], totals[grown])
    return list(prefixes[np.logaddexp(in_blank, in_letter).argmax()])
