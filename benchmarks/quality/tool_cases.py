"""Tasks that take one to three tool calls. No answer can be guessed, and the sets share no tool."""

BOOKS = {"Emma": "B417", "Dracula": "B952", "Ivanhoe": "B306"}
LOANS = {"B417": "Odile", "B952": "Tomasz", "B306": "Priya"}
FINES = {"Odile": 37, "Tomasz": 64, "Priya": 19}

ORDERS = {"A17": "kettle", "A52": "lantern", "A88": "hammock", "A93": "teapot"}
PRICES = {"kettle": 43, "lantern": 27, "hammock": 118, "teapot": 36}
STOCK = {"kettle": 214, "lantern": 59, "hammock": 71, "teapot": 382}

MANAGERS = {"Ana": "Bruno", "Bruno": "Chiara", "Dev": "Elif", "Elif": "Farid"}
EXTENSIONS = {"Ana": 4417, "Bruno": 2093, "Chiara": 8851, "Dev": 3306, "Elif": 7124, "Farid": 5560}
OFFICES = {"Ana": "Lisbon", "Bruno": "Graz", "Chiara": "Tartu", "Dev": "Leeds", "Elif": "Malmo", "Farid": "Cork"}

FLIGHTS = {"Oslo": "NX412", "Riga": "BT773", "Faro": "TP158", "Bari": "AZ906"}
GATES = {"NX412": "C31", "BT773": "A14", "TP158": "D27", "AZ906": "B58"}
DELAYS = {"NX412": 35, "BT773": 85, "TP158": 50, "AZ906": 140}

HOSTS = {"billing": "heron", "search": "otter", "mail": "lynx", "wiki": "stoat"}
DISKS = {"heron": 73, "otter": 41, "lynx": 96, "stoat": 58}
TICKETS = {"heron": "T-6021", "otter": "T-7748", "lynx": "T-3195", "stoat": "T-9463"}


def look_up(table, key):
    for known, value in table.items():
        if known.lower() == key.strip().lower():
            return str(value)
    raise ValueError(f"{key!r} is not known.")


def find_book(title: str) -> str:
    """Get the catalogue code of a book from its title."""
    return look_up(BOOKS, title)


def get_borrower(code: str) -> str:
    """Get the reader who has borrowed the book with this catalogue code."""
    return look_up(LOANS, code)


def get_fine(reader: str) -> str:
    """Get the fine that a reader owes, in cents."""
    return look_up(FINES, reader)


def get_order(order_id: str) -> str:
    """Get the product that was bought in an order."""
    return look_up(ORDERS, order_id)


def get_price(product: str) -> str:
    """Get the price of a product in euros."""
    return look_up(PRICES, product)


def get_stock(product: str) -> str:
    """Get how many of a product are in stock."""
    return look_up(STOCK, product)


def get_manager(name: str) -> str:
    """Get the name of an employee's manager."""
    return look_up(MANAGERS, name)


def get_extension(name: str) -> str:
    """Get an employee's phone extension."""
    return look_up(EXTENSIONS, name)


def get_office(name: str) -> str:
    """Get the city where an employee works."""
    return look_up(OFFICES, name)


def find_flight(city: str) -> str:
    """Get the number of today's flight to a city."""
    return look_up(FLIGHTS, city)


def get_gate(flight_number: str) -> str:
    """Get the gate of a flight."""
    return look_up(GATES, flight_number)


def get_delay(flight_number: str) -> str:
    """Get the delay of a flight in minutes."""
    return look_up(DELAYS, flight_number)


def find_host(service: str) -> str:
    """Get the name of the host that runs a service."""
    return look_up(HOSTS, service)


def get_disk_use(host: str) -> str:
    """Get how full a host's disk is, in percent."""
    return look_up(DISKS, host)


def open_ticket(host: str) -> str:
    """Open a maintenance ticket for a host, and get the ticket's id."""
    return look_up(TICKETS, host)


TOOLS = {
    "library": [find_book, get_borrower, get_fine],
    "shop": [get_order, get_price, get_stock],
    "staff": [get_manager, get_extension, get_office],
    "airport": [find_flight, get_gate, get_delay],
    "servers": [find_host, get_disk_use, open_ticket],
}


def cases(tools, *rows):
    """Each row is the calls that a task takes, the task, and everything that its answer must hold."""
    return [
        {"kind": f"{calls} call(s)", "tools": tools, "task": task, "expected": [str(part) for part in expected]}
        for calls, task, *expected in rows
    ]


def development():
    return cases(
        "library",
        (1, "I need the catalogue code for Dracula.", "B952"),
        (1, "Who has book B306 at the moment?", "Priya"),
        (1, "Does Odile owe anything?", 37),
        (1, "Look up Ivanhoe for me.", "B306"),
        (2, "Tell me the fines of Tomasz and of Priya.", 64, 19),
        (2, "Who has borrowed Emma?", "Odile"),
        (2, "What fine is owed by the borrower of B952?", 64),
        (3, "What does the person who borrowed Ivanhoe owe?", 19),
    )


def reported():
    shop = cases(
        "shop",
        (1, "How much does a kettle cost?", 43),
        (1, "What was bought in order A88?", "hammock"),
        (1, "How many of the teapot do we have left?", 382),
        (1, "A customer asks about the price of the hammock. What is it?", 118),
        (1, "Check the stock of the lantern.", 59),
        (2, "What are the price and the stock of the lantern?", 27, 59),
        (2, "What does the product in order A93 cost?", 36),
        (2, "Which products were bought in orders A17 and A52?", "kettle", "lantern"),
        (3, "Give me the prices of the kettle, the teapot and the hammock.", 43, 36, 118),
        (3, "For the product in order A17, what are the price and the stock?", 43, 214),
    )
    staff = cases(
        "staff",
        (1, "What is Elif's phone extension?", 7124),
        (1, "Who manages Ana?", "Bruno"),
        (1, "In which city does Chiara work?", "Tartu"),
        (1, "I have to ring Dev. Which extension do I dial?", 3306),
        (1, "Where is Farid based?", "Cork"),
        (2, "What are the extensions of Ana and Bruno?", 4417, 2093),
        (2, "Where does Dev's manager work?", "Malmo"),
        (2, "Give me Bruno's city and extension.", "Graz", 2093),
        (3, "Where do Ana, Dev and Elif work?", "Lisbon", "Leeds", "Malmo"),
        (3, "What is the extension of the manager of Ana's manager?", 8851),
    )
    airport = cases(
        "airport",
        (1, "Which flight goes to Riga today?", "BT773"),
        (1, "Which gate does NX412 leave from?", "C31"),
        (1, "How late is flight AZ906?", 140),
        (1, "I am on TP158. Where do I board?", "D27"),
        (1, "Find me today's flight to Bari.", "AZ906"),
        (2, "What are the gate and the delay of BT773?", "A14", 85),
        (2, "How late is the flight to Faro?", 50),
        (2, "What are the gates of AZ906 and TP158?", "B58", "D27"),
        (3, "What are the flight numbers for Oslo, Riga and Faro?", "NX412", "BT773", "TP158"),
        (3, "I fly to Oslo today. What is my gate, and how long is the delay?", "C31", 35),
    )
    servers = cases(
        "servers",
        (1, "Which host runs the billing service?", "heron"),
        (1, "How full is the disk of the host lynx?", 96),
        (1, "Open a ticket for the host otter and tell me its id.", "T-7748"),
        (1, "Where does the wiki service run?", "stoat"),
        (1, "Report the disk use on heron.", 73),
        (2, "How full are the disks of otter and stoat?", 41, 58),
        (2, "Open a ticket for the host that runs the mail service. What is its id?", "T-3195"),
        (2, "Check the disk of stoat, and open a ticket for it. Tell me both results.", 58, "T-9463"),
        (3, "Which hosts run the search, mail and billing services?", "otter", "lynx", "heron"),
        (3, "Find the host of the search service, then give me its disk use and a new ticket's id.", 41, "T-7748"),
    )
    return [*shop, *staff, *airport, *servers]
