#!/bin/sh
# Price arithmetic. Every amount is in cents.

total() {
    sum=0
    for amount in "$@"; do
        sum=$((sum + amount))
    done
    echo "$sum"
}

# discounted AMOUNT PERCENT
discounted() {
    echo $((($1 * (100 - $2) + 50) / 100))
}

formatted() {
    printf '%d.%02d\n' $(($1 / 100)) $(($1 % 100))
}
