"""`--model auto`."""

from nightgate_training.learning.networks import Dense


class Auto(Dense):
    dropout = 0.1
