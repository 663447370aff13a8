"""The person at the other end: streams, questions and the console transcript."""

from tertulia import events
from tertulia.io import transcript
from tertulia.io.streams import InputStream, IOConsole, IOStream, OutputStream, printable

__all__ = ["IOConsole", "IOStream", "InputStream", "OutputStream", "printable"]

events.everywhere.append(transcript.show)
