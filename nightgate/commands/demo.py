"""`nightgate demo`: shows the whole product on a made-up table."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--keep", action="store_true", help="leave the server up until Ctrl-C")


def run(arguments: argparse.Namespace) -> int:
    from nightgate.demo.story import tell_story

    tell_story(keep=arguments.keep)
    return 0
