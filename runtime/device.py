"""What the runtime needs from each kind of device."""


class Device:
    target: str
    name: str
    is_software = False
