"""SR, V-SKNN and STAN as plain loops over one prefix at a time. Scores are dicts by item.

`sessions` are lists of items, oldest first, and `days` their times.
"""

import math
from collections import Counter, defaultdict

import numpy as np


def get_last_positions(sequence):
    return {item: position for position, item in enumerate(sequence, 1)}


class TextbookSR:
    def __init__(self, settings, sessions, days):
        self.rules = defaultdict(Counter)
        for session in sessions:
            for index, item in enumerate(session):
                following = session[index + 1 : index + 1 + settings.max_distance]
                for distance, later_item in enumerate(following, 1):
                    self.rules[item][later_item] += 1 / distance**settings.distance_exponent

    def score_prefix(self, prefix):
        return self.rules[prefix[-1]]


class TextbookKNN:
    def __init__(self, settings, sessions, days):
        self.settings, self.days = settings, days
        self.positions = [get_last_positions(session) for session in sessions]
        self.event_counts = Counter(item for session in sessions for item in session)
        self.sessions_by_item = defaultdict(set)
        for index, session in enumerate(sessions):
            for item in session:
                self.sessions_by_item[item].add(index)

    def find_candidates(self, prefix):
        """Newest first."""
        candidates = set().union(*(self.sessions_by_item[item] for item in prefix))
        return sorted(candidates, reverse=True)[: self.settings.sample_size]

    def select_neighbours(self, similarities):
        """Similarities that are equal in float32 tie, and the newer session wins."""
        rounded = dict(
            zip(similarities, np.float32([*similarities.values()]).tolist(), strict=True)
        )
        return sorted(rounded, key=rounded.get, reverse=True)[: self.settings.neighbours]


class TextbookVSKNN(TextbookKNN):
    def __init__(self, settings, sessions, days):
        super().__init__(settings, sessions, days)
        self.item_weights = {
            item: 1 + settings.idf_weight * max(0, math.log(len(sessions) / count))
            for item, count in self.event_counts.items()
        }

    def score_prefix(self, prefix):
        positions, similarities, scores = get_last_positions(prefix), {}, defaultdict(float)
        weights = {item: (position / len(prefix)) ** 2 for item, position in positions.items()}
        for index in self.find_candidates(prefix):
            shared = positions.keys() & self.positions[index]
            similarities[index] = sum(weights[item] for item in shared) / len(positions)
        for index in self.select_neighbours(similarities):
            latest = max(positions[item] for item in positions.keys() & self.positions[index])
            decay = (len(prefix) - latest + 1) ** -self.settings.distance_exponent
            for item in self.positions[index]:
                scores[item] += similarities[index] * decay * self.item_weights[item]
        return scores


class TextbookSTAN(TextbookKNN):
    def score_prefix(self, prefix):
        settings, similarities, scores = self.settings, {}, defaultdict(float)
        weights = {
            item: math.exp((position - len(prefix)) / settings.prefix_scale)
            for item, position in get_last_positions(prefix).items()
        }
        norm, candidates = math.hypot(*weights.values()), self.find_candidates(prefix)
        for index in candidates:
            positions, age = self.positions[index], self.days[candidates[0]] - self.days[index]
            overlap = sum(weights[item] for item in weights.keys() & positions)
            cosine = overlap / (norm * math.sqrt(len(positions)))
            similarities[index] = cosine * math.exp(-age / settings.age_scale)
        for index in self.select_neighbours(similarities):
            positions = self.positions[index]
            last_shared = max(positions[item] for item in weights.keys() & positions)
            for item, position in positions.items():
                decay = math.exp(-abs(position - last_shared) / settings.position_scale)
                scores[item] += similarities[index] * decay
        return scores


TEXTBOOK_TYPES = {"sr": TextbookSR, "vsknn": TextbookVSKNN, "stan": TextbookSTAN}
