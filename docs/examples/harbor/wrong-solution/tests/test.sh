#!/bin/bash
reward=0
[[ $(</app/kinds.txt) == $'heron\nswift\nwren' ]] && reward=1
echo $reward >/logs/verifier/reward.txt
