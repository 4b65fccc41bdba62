# Two very small local models on 24 one-function tasks. Serve each with llama.cpp first:
#   llama-server -m smollm2-135M.gguf --port 8135 -c 4096
#   llama-server -m smollm2-360M.gguf --port 8360 -c 4096
name: small-tasks
fail_on: error

models:
  smollm2-135M:
    url: http://127.0.0.1:8135/v1
    params: &params { temperature: 0, max_tokens: 120 }
    tools: false
    concurrency: 1
  smollm2-360M:
    url: http://127.0.0.1:8360/v1
    params: *params
    tools: false
    concurrency: 1

agents:
  builtin: { use: builtin }

defaults:
  repo: small-tasks/project
  reference: small-tasks/solutions.diff
  prompt_style: raw
  budget: { requests: 4 }
  timeout: 20m

tasks:
  - id: fix-add
    prompt: >-
      `add` in add.py subtracts. Make it return the sum.
    checks:
      - name: works
        run: >-
          python3 -c "from add import add; assert add(2, 3) == 5 and add(-1, 1) == 0"
  - id: fix-is-adult
    prompt: >-
      `is_adult` in is_adult.py is wrong for an age of exactly 18, which is adult. Fix it.
    checks:
      - name: works
        run: >-
          python3 -c "from is_adult import is_adult; assert is_adult(18) and is_adult(40) and not is_adult(17)"
  - id: fix-last
    prompt: >-
      `last` in last.py raises IndexError. It should return the last item of a list.
    checks:
      - name: works
        run: >-
          python3 -c "from last import last; assert last([1, 2, 3]) == 3 and last([7]) == 7"
  - id: fix-mean
    prompt: >-
      `mean` in mean.py crashes on an empty list. Make it return 0 then.
    checks:
      - name: works
        run: >-
          python3 -c "from mean import mean; assert mean([]) == 0 and mean([1, 2]) == 1.5"
  - id: fix-sum-to
    prompt: >-
      `sum_to(n)` in sum_to.py leaves out n itself. Fix it, so that sum_to(3) is 6.
    checks:
      - name: works
        run: >-
          python3 -c "from sum_to import sum_to; assert sum_to(3) == 6 and sum_to(10) == 55"
  - id: fix-greet
    prompt: >-
      `greet` in greet.py returns the braces instead of the name. Fix it.
    checks:
      - name: works
        run: >-
          python3 -c "from greet import greet; assert greet('Ada') == 'Hello, Ada!'"
  - id: fix-product
    prompt: >-
      `product` in product.py always returns 0. Fix it.
    checks:
      - name: works
        run: >-
          python3 -c "from product import product; assert product([2, 3, 4]) == 24 and product([5]) == 5"
  - id: fix-descending
    prompt: >-
      `descending` in descending.py should put the largest number first. Fix it.
    checks:
      - name: works
        run: >-
          python3 -c "from descending import descending; assert descending([2, 3, 1]) == [3, 2, 1]"
  - id: fix-lookup
    prompt: >-
      `lookup` in lookup.py raises KeyError for a missing key. Make it return None.
    checks:
      - name: works
        run: >-
          python3 -c "from lookup import lookup; assert lookup({}, 1) is None and lookup({1: 2}, 1) == 2"
  - id: fix-half
    prompt: >-
      `half(5)` in half.py gives 2. It should give 2.5. Fix it.
    checks:
      - name: works
        run: >-
          python3 -c "from half import half; assert half(5) == 2.5 and half(4) == 2"
  - id: fix-is-leap
    prompt: >-
      `is_leap` in is_leap.py calls 1900 a leap year. Make it follow the Gregorian calendar.
    checks:
      - name: works
        run: >-
          python3 -c "from is_leap import is_leap; assert is_leap(2000) and is_leap(2024) and not is_leap(1900) and not is_leap(2023)"
  - id: fix-same-word
    prompt: >-
      Make `same_word` in same_word.py ignore upper and lower case.
    checks:
      - name: works
        run: >-
          python3 -c "from same_word import same_word; assert same_word('Hi', 'hI') and not same_word('a', 'b')"
  - id: write-is-even
    prompt: >-
      Create is_even.py with a function `is_even(n)` that returns whether n is even.
    checks:
      - name: works
        run: >-
          python3 -c "from is_even import is_even; assert is_even(4) and not is_even(7)"
  - id: write-shout
    prompt: >-
      Create shout.py with a function `shout(text)` that returns the text in upper case.
    checks:
      - name: works
        run: >-
          python3 -c "from shout import shout; assert shout('abc') == 'ABC'"
  - id: write-backwards
    prompt: >-
      Create backwards.py with a function `backwards(text)` that returns the text reversed.
    checks:
      - name: works
        run: >-
          python3 -c "from backwards import backwards; assert backwards('abc') == 'cba'"
  - id: write-count-words
    prompt: >-
      Create count_words.py with a function `count_words(text)` that returns the number of words.
    checks:
      - name: works
        run: >-
          python3 -c "from count_words import count_words; assert count_words('a b  c') == 3 and count_words('') == 0"
  - id: write-clamp
    prompt: >-
      Create clamp.py with a function `clamp(x, low, high)` that returns x, but no less than low and no more than high.
    checks:
      - name: works
        run: >-
          python3 -c "from clamp import clamp; assert [clamp(x, 1, 3) for x in (0, 2, 9)] == [1, 2, 3]"
  - id: write-fahrenheit
    prompt: >-
      Create fahrenheit.py with a function `fahrenheit(celsius)` that converts Celsius to Fahrenheit.
    checks:
      - name: works
        run: >-
          python3 -c "from fahrenheit import fahrenheit; assert fahrenheit(100) == 212 and fahrenheit(0) == 32"
  - id: write-unique
    prompt: >-
      Create unique.py with a function `unique(items)` that returns a list without duplicates, in the original order.
    checks:
      - name: works
        run: >-
          python3 -c "from unique import unique; assert unique([3, 1, 3, 2]) == [3, 1, 2]"
  - id: write-flatten
    prompt: >-
      Create flatten.py with a function `flatten(lists)` that joins a list of lists into one list.
    checks:
      - name: works
        run: >-
          python3 -c "from flatten import flatten; assert flatten([[1], [2, 3]]) == [1, 2, 3]"
  - id: write-digit-sum
    prompt: >-
      Create digit_sum.py with a function `digit_sum(n)` that returns the sum of the digits of a positive integer.
    checks:
      - name: works
        run: >-
          python3 -c "from digit_sum import digit_sum; assert digit_sum(1234) == 10"
  - id: write-initials
    prompt: >-
      Create initials.py with a function `initials(name)` that returns the first letter of each word, joined with nothing between.
    checks:
      - name: works
        run: >-
          python3 -c "from initials import initials; assert initials('Portable Network Graphics') == 'PNG'"
  - id: write-chunks
    prompt: >-
      Create chunks.py with a function `chunks(items, size)` that splits a list into a list of lists of that size.
    checks:
      - name: works
        run: >-
          python3 -c "from chunks import chunks; assert chunks([1, 2, 3], 2) == [[1, 2], [3]]"
  - id: write-invert
    prompt: >-
      Create invert.py with a function `invert(table)` that returns a dict with keys and values swapped.
    checks:
      - name: works
        run: >-
          python3 -c "from invert import invert; assert invert({1: 2, 3: 4}) == {2: 1, 4: 3}"
