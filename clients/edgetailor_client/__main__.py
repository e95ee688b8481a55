import sys

from edgetailor_client.publisher.command import main

main(sys.argv[1:], "python -m edgetailor_client")
