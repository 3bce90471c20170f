"""An image as the store keeps it."""

from msgspec import Struct, msgpack


class Entry(Struct, array_like=True):
    stamp: int  # orders the images of a shelf by arrival
    features: dict[str, bytes]  # in half precision

    def pack(self) -> bytes:
        return msgpack.encode(self)


unpack = msgpack.Decoder(Entry).decode


def restamped(entry: bytes, stamp: int) -> bytes:
    return Entry(stamp, unpack(entry).features).pack()
