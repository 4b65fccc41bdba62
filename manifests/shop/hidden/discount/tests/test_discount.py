import unittest

from shop.cart import discounted


class Discount(unittest.TestCase):
    def test_out_of_range_is_refused(self):
        for percent in (-1, 101):
            self.assertRaises(ValueError, discounted, 1000, percent)

    def test_free(self):
        self.assertEqual(discounted(1000, 100), 0)
