class Sessions:
    def __init__(self, *parts: object) -> None:
        pass

    def close(self) -> None:
        pass
