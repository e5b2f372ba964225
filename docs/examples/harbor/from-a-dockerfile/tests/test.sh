#!/bin/bash
reward=0
dpkg --status tally && [[ $(</app/count.txt) == 2 && $(stat -c %U /app/count.txt) == nobody ]] && reward=1
echo $reward >/logs/verifier/reward.txt
