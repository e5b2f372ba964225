#!/bin/bash
sort -u birds.txt >kinds.txt
