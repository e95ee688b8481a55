from typer import Context


def publish(context: Context) -> None:
    """Send a camera, a stream, a video or a folder to the daemon, and print the results."""
    from edgetailor_client.publisher.command import main

    main(context.args, "edgetailor publish")
