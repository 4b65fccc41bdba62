def descending(numbers):
    return sorted(numbers)
