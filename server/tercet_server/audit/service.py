class Audit:
    def __init__(self, *parts: object) -> None:
        pass
