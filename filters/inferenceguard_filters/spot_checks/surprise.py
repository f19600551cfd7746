UNLIKELY = 3
FAR_BEYOND = 5


def surprise_of(odds, settings):
    return 0
