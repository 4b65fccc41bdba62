import unittest

from shop.cart import discounted, total


class Cart(unittest.TestCase):
    def test_total(self):
        self.assertEqual(total([1.50, 2.25]), 375)

    def test_discount(self):
        self.assertEqual(discounted(1000, 25), 750)
