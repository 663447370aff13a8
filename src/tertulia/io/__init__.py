"""The person at the other end: streams, questions and the console transcript."""

from tertulia import events
from tertulia.io import transcript
from tertulia.io.streams import InputStream, IOConsole, IOStream, OutputStream, printable
from tertulia.io.websockets import IOWebsockets

__all__ = ["IOConsole", "IOStream", "IOWebsockets", "InputStream", "OutputStream", "printable"]

events.everywhere.append(transcript.show)
