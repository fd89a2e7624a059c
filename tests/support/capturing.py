"""Capturing a test's own function."""

from lightning_rl.fastpath import FastPath


class Marked:
    """`function`, as the method of a class that has opted in."""

    capturable = True

    def __init__(self, function):
        self.function = function

    def call(self, *arguments):
        return self.function(*arguments)


def capture(function):
    return FastPath().capture(Marked(function).call, is_update=True)
