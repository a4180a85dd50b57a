"""The journal: append-only files that hold packets until they are in the store.

A packet is safe from any death of its process once `append` returns, and from a power cut after `sync`.
Each process appends to a file of its own, and holds it open only while it writes, so forks and closed descriptors do no
harm. Anyone may take the files in: `claim` renames them, after which they never change, and writing them to the store
twice does nothing.

A record is a header (magic with the format's version, length, CRC-32) and a packet in MessagePack.
"""

import os
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from zlib import crc32

import msgspec

from calltape.tracer.errors import StoreError
from calltape.tracer.store.packet import Packet, loss_packet

if sys.platform != "win32":  # Windows needs no lock: it refuses to rename a file that is open
    import fcntl

_HEADER = struct.Struct("<3sBII")
_MAGIC, _VERSION = b"CTJ", 1
_OPEN, _CLAIMED = ".open", ".claimed"
_FLAGS = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)
_WRITE_SECONDS = 1.0  # how long `claim` waits for an append that is under way
_DECODER = msgspec.msgpack.Decoder(Packet)


class Journal:
    """The writing end. Not safe across threads; a forked process makes its own."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.name = f"{os.getpid()}-{os.urandom(4).hex()}"  # is in the name of each of its files
        self._path = ""  # of the file that has its latest packet

    def append(self, packet: Packet) -> bool:
        """Adds to the file of the packet before. False where that file is gone, and the packet needs a new one.

        Raises OSError where the packet could not be kept.
        """
        return bool(self._path) and self._keep(_record(packet), _FLAGS)

    def start_file(self, packet: Packet) -> None:
        """Puts a packet first in a new file. Raises OSError where it could not be kept."""
        record = _record(packet)
        while True:
            self._path = str(self._folder / f"{time.time_ns():020}-{self.name}{_OPEN}")
            if self._keep(record, _FLAGS | os.O_CREAT):
                return

    def _keep(self, record: bytes, flags: int) -> bool:
        try:
            return self._write(record, flags)
        except BaseException as error:
            self._path = ""  # nothing may follow a torn record
            if isinstance(error, FileNotFoundError) and not flags & os.O_CREAT:
                return False
            raise

    def _write(self, record: bytes, flags: int) -> bool:
        """False if the file was claimed between opening and locking it."""
        descriptor = os.open(self._path, flags, 0o600)
        try:
            # Only this writer makes a file of this name, so one that has the name is the one that was opened.
            if not (_lock(descriptor) and os.access(self._path, os.F_OK)):
                return False
            written = os.write(descriptor, record)
            while written < len(record):
                written += os.write(descriptor, memoryview(record)[written:])
            return True
        finally:
            _unlock(descriptor)  # a process forked meanwhile would otherwise hold the lock for life
            os.close(descriptor)


def _record(packet: Packet) -> bytes:
    payload = msgspec.msgpack.encode(packet)
    return _HEADER.pack(_MAGIC, _VERSION, len(payload), crc32(payload)) + payload


def _lock(descriptor: int, *, shared: bool = False) -> bool:
    """NFS gives an exclusive lock only through a handle that can write, so readers take a shared one."""
    if sys.platform != "win32":
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def _unlock(descriptor: int) -> None:
    if sys.platform != "win32":
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def files(folder: Path) -> list[Path]:
    """Gives the journal files that wait to be taken in, oldest first."""
    return sorted(path for path in folder.glob("*") if path.suffix in (_OPEN, _CLAIMED))


def sync(folder: Path, writer: str) -> None:
    """Forces one writer's files onto the disk, with their names. Raises OSError."""
    waiting = [path for path in files(folder) if writer in path.name]
    for path in [*waiting, folder, folder.parent] if waiting and sys.platform != "win32" else waiting:
        try:
            descriptor = os.open(path, os.O_WRONLY if sys.platform == "win32" else os.O_RDONLY)
        except FileNotFoundError:
            if path in waiting:  # it was claimed just now, and has another name until it is in the store
                return sync(folder, writer)
            continue
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    return None


def claim(folder: Path) -> list[Path]:
    """The files that no one will append to again. Delete each once its packets are in the store."""
    for path in files(folder):
        if path.suffix == _OPEN:
            with suppress(FileNotFoundError, PermissionError):  # another reader has it, or on Windows its writer
                path.rename(path.with_suffix(f".{time.time_ns()}-{os.urandom(2).hex()}{_CLAIMED}"))
    return [path for path in files(folder) if path.suffix == _CLAIMED and _at_rest(path)]


def _at_rest(path: Path) -> bool:
    deadline = time.monotonic() + _WRITE_SECONDS
    with suppress(FileNotFoundError), path.open("rb") as file:
        while not _lock(file.fileno(), shared=True):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.001)
        _unlock(file.fileno())
        return True
    return False


def packets(path: Path) -> Iterator[Packet]:
    """A file's packets. A torn or damaged record becomes a note of the loss, and those after it are still read."""
    with suppress(FileNotFoundError), path.open("rb") as file:  # gone: another reader has stored it
        size, start = os.fstat(file.fileno()).st_size, 0
        while start < size:
            file.seek(start)
            magic, version, length, checksum = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\0"))
            payload = file.read(length) if magic == _MAGIC and 0 < length <= size - start else b""
            if payload and crc32(payload) == checksum:
                if version > _VERSION:
                    raise StoreError(f"{path} was written by a newer calltape. Upgrade calltape to read it.")
                yield _DECODER.decode(payload)
                start = file.tell()
            else:
                yield loss_packet(f"{path.name}:{start}", "a record in the journal was cut off or damaged")
                start = _next_record(file.fileno(), start + 1)


def _next_record(descriptor: int, start: int) -> int:
    import mmap

    with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as content:
        found = content.find(_MAGIC + bytes([_VERSION]), start)
        return found if found >= 0 else len(content)
