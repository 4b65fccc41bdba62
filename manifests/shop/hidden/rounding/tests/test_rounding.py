import unittest

from shop.cart import total


class Rounding(unittest.TestCase):
    def test_no_cent_is_lost(self):
        self.assertEqual(total([19.99, 0.29]), 2028)
