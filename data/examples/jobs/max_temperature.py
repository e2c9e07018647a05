from enum import Enum, auto

from app import Job, Max


class Readings(Enum):
    MISSING = auto()


class MaxTemperature(Job):
    def map_row(self, row):
        if row["celsius"] is None:
            self.increment(Readings.MISSING)
        else:
            yield row["station"], float(row["celsius"])

    reduce = Max
