import re

from app import Job


class WordCount(Job):
    def map(self, line):
        return ((word, 1) for word in re.findall(r"\w+", line.lower()))

    def reduce(self, word, counts):
        yield word, sum(counts)
    combine = reduce
