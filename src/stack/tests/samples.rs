//! What the real runners print, cut down and with awkward cases added.

pub const PYTEST: &str = "\
============================= test session starts ==============================
test_a.py::C::test_bad FAILED                                            [ 12%]
test_a.py::C::test_skip SKIPPED (why)                                    [ 50%]
test_a.py::test_p[a - b] FAILED                                          [ 87%]
test_a.py::test_p[c]] PASSED                                             [100%]

=================================== FAILURES ===================================
----------------------------- Captured stdout call -----------------------------
PASSED test_a.py::printed
ERROR root: a log line
Ran 1 test in 0.000s

OK
=========================== short test summary info ============================
FAILED test_a.py::C::test_bad - AssertionError: a::b != [2]
FAILED test_a.py::test_p[a - b] - AssertionError: assert 'a - b' == 'c]'
SKIPPED [1] test_a.py:7: why
XFAIL test_a.py::C::test_xf - reason:
PASSED test_a.py::test_p[c]]
============== 2 failed, 1 passed, 1 skipped, 1 xfailed in 0.02s ===============
";

pub const UNITTEST: &str = "\
test_bad (test_a.C.test_bad) ... FAIL
test_doc (test_a.C.test_doc)
Doc line. ... ok
test_noisy (test_a.C.test_noisy) ... ERROR
hellook
test_skip (test_a.C.test_skip) ... skipped 'why'
test_sub (test_a.C) ... test_xf (test_a.C) ... expected failure
test_b (unittest.loader._FailedTest.test_b) ... ERROR
test_new (unittest.loader._FailedTest.test_new) ... ERROR

======================================================================
ERROR: test_b (unittest.loader._FailedTest.test_b)
----------------------------------------------------------------------
ModuleNotFoundError: No module named 'nope'

======================================================================
ERROR: test_new (unittest.loader._FailedTest.test_new)
----------------------------------------------------------------------
ModuleNotFoundError: No module named 'tests.test_new'

======================================================================
FAIL: test_bad (test_a.C.test_bad)
----------------------------------------------------------------------
AssertionError: 1 != 2

======================================================================
FAIL: test_sub (test_a.C) (i=1)
----------------------------------------------------------------------
AssertionError

----------------------------------------------------------------------
Ran 8 tests in 0.002s

FAILED (failures=2, errors=2, skipped=1, expected failures=1)
";

pub const CARGO: &str = "\
   Compiling shop v0.1.0 (/workspace)
     Running unittests src/lib.rs (target/debug/deps/shop-3a5c0f1e9b7d2c44)

running 3 tests
test tests::slow ... ignored, too slow
test tests::panics - should panic ... ok
test tests::adds ... FAILED

failures:

---- tests::adds stdout ----
test printed ... ok
    indented

failures:
    tests::adds

test result: FAILED. 1 passed; 1 failed; 1 ignored; 0 measured; 0 filtered out; finished in 0.00s

   Doc-tests shop

running 1 test
test src/lib.rs - add (line 5) ... ok

test result: ok. 1 passed; 0 failed; 0 ignored; 0 measured; 0 filtered out; finished in 0.10s
";

pub const GO: &str = "\
b/b.go:2:11: undefined: x
=== RUN   TestA
=== RUN   TestA/z
--- PASS: TestA (0.00s)
    --- SKIP: TestA/z (0.00s)
=== RUN   TestB
x--- FAIL: TestB (0.00s)
FAIL
FAIL\tex.org/s/a\t0.005s
FAIL\tex.org/s/b [build failed]
?   \tex.org/s/c\t[no test files]
FAIL
";

pub const JEST: &str = "\
FAIL ./a.test.js
  ✓ top (2 ms)
  d
    ✕ bad (26 ms)
    ○ skipped s
    e
      ✓ a b

  ● d › bad

    Expected: 2

 FAIL  src/b.test.js (5.2 s)
  ● Test suite failed to run

Test Suites: 2 failed, 2 total
Tests:       1 failed, 1 skipped, 2 passed, 4 total
";

pub const SYMPY: &str = "\
============================= test process starts ==============================
sympy/core/tests/test_kind.py[3] 
test_a ok
test_b Slow s
test_c F                                                                  [FAIL]
=========== tests finished: 1 passed, 1 failed, 1 skipped, in 0.03 seconds ===========
";

pub const JUNIT: &str = r#"<?xml version="1.0"?><testsuites><testsuite failures="1">
<testcase classname="t.C" name="a[x &amp; y]"/><testcase classname="t.C" name="b"><failure message="no"/></testcase>
<testcase name="c"><skipped/></testcase><testcase classname="t.C" name="b"/>
<testcase name="d"><system-out><![CDATA[<failure/>]]></system-out></testcase>
<testcase classname="" name="t.e"><error message="collection failure"/></testcase></testsuite></testsuites>"#;

pub const NODE_TAP: &str = "\
TAP version 13
# ok 9 printed
# Subtest: cart
    # Subtest: adds \\# up
    ok 1 - adds \\# up
    # Subtest: bad
    not ok 2 - bad
      ---
      error: |-
        ok 3 - quoted
      ...
    # Subtest: later
    not ok 3 - later # TODO
    1..3
not ok 1 - cart
  ---
  type: 'suite'
  ...
# Subtest: torn down
    # Subtest: a
    ok 1 - a
    1..1
not ok 2 - torn down
  ---
  type: 'suite'
  ...
1..2
# fail 1
# duration_ms 48.3
";

pub const NODE_SPEC: &str = "\
▶ cart
  ✔ adds (3.07ms)
  ✖ bad (3.29ms)
  ﹣ slow (0.23ms) # SKIP
✖ cart (9.91ms)
ℹ duration_ms 485.3

✖ failing tests:

test at test/a.test.js:2:69
✖ bad (3.29ms)
";

pub const MOCHA_TAP: &str = "\
# veridiff: mocha starts
printedok 1 cart adds
ok 2 cart adds
not ok 3 cart bad
    ok 1 quoted
not ok 4 db \"before all\" hook for \"a\"
# fail 2
1..5
";

pub const MOCHA: &str = "
  cart
    ✔ adds (52ms)
  printed: 1
    1) bad
    - slow
    2) \"after all\" hook for \"slow\"

  1 passing (7ms)
  1 pending
  2 failing

  1) cart
       bad:
     Error: these differ:

  2) cart
       \"after all\" hook for \"slow\":
";

pub const VITEST: &str = "
 RUN  v3.2.7 /workspace

 ✓ a.test.js > cart > adds 1ms (retry x1)
 × a.test.js > cart > bad 4ms
 ↓ a.test.js > cart > slow

⎯⎯⎯⎯⎯⎯ Failed Suites 1 ⎯⎯⎯⎯⎯⎯⎯
 FAIL  b.test.js [ b.test.js ]
⎯⎯⎯⎯⎯⎯⎯ Failed Tests 1 ⎯⎯⎯⎯⎯⎯⎯
 FAIL  a.test.js > cart > bad

 Test Files  2 failed (2)
      Tests  1 failed | 1 passed | 1 skipped (3)
";

pub const NEXTEST: &str = "
    Starting 3 tests across 2 binaries (1 test skipped)
        SKIP [         ] (───) shop slow
  TRY 1 FAIL [   0.112s] (───) shop lucky
  TRY 2 PASS [   0.112s] (1/3) shop lucky
        FAIL [   0.112s] (2/3) shop::api bad
running 1 test
test bad ... FAILED
test result: FAILED. 0 passed; 1 failed; 0 ignored
        PASS [   0.004s] shop adds
     Summary [   0.240s] 3 tests run: 2 passed (1 flaky), 1 failed, 1 skipped
        FAIL [   0.112s] (2/3) shop::api bad
";

pub const PROVE: &str = "\
t/a.t ..
ok 1 - adds
not ok 2 - bad
1..2
t/b.t ..
1..2
ok 1
Dubious, test returned 255 (wstat 65280, 0xff00)
";

pub const JUNIT_TREE: &str = "\
.
'-- JUnit Jupiter [OK]
  '-- ShopTest [OK]
    +-- slow() [S] disabled
    +-- bad() [X] expected [OK]
    '-- Inner [OK]
      '-- adds() [OK]

Test run finished after 258 ms
[         1 tests successful      ]
[         1 tests failed          ]
";

pub const AVA: &str = "\
# veridiff: ava starts
TAP version 13
not ok 1 - test/b.mjs exited with a non-zero exit code: 1
ok 2 - a › later # SKIP
ok 3 - a › adds
not ok 4 - a › bad
  ---
    name: AssertionError
  ...
not ok 5 - c › before hook
  ---
    name: AssertionError
  ...

1..3
# tests 2
# pass 1
# skip 1
# fail 3
";
