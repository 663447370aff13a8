import unittest

from basket import total


class Total(unittest.TestCase):
    def test_without_a_discount(self):
        self.assertEqual(total([10, 30]), 40)

    def test_with_a_quarter_off(self):
        self.assertEqual(total([10, 30], percent_off=25), 30)
