#!/bin/bash
tally "$BIRD" birds.txt >count.txt
