"""Print the requirements of a setup.cfg, one a line: list_requirements.py FILE."""

import configparser
import sys

setup = configparser.ConfigParser()
setup.read(sys.argv[1], "utf-8")
sys.stdout.write(setup["options"]["install_requires"].strip() + "\n")
