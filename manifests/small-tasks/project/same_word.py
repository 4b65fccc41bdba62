def same_word(a, b):
    return a == b
