"""Writes train.jsonl and test.jsonl: requests to a made-up assistant that has six tools, each with the right calls.

The test rows share no phrasing and no free value with the training rows. All phrasings and values are model-written.
"""

import argparse
import json
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

Json = dict[str, Any]
Value = TypeVar("Value")

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
ROOMS = ["kitchen", "bedroom", "hall", "office", "garage", "bathroom"]
FUNCTIONS: dict[str, tuple[str, Json, list[str]]] = {  # each with its description, parameters and optional ones
    "get_weather": ("Get the forecast.", {"city": TEXT, "day": TEXT | {"enum": DAYS}}, ["day"]),
    "set_timer": ("Start a countdown.", {"minutes": NUMBER}, []),
    "send_message": ("Text a person.", {"name": TEXT, "text": TEXT}, []),
    "add_to_list": ("Put an item on the shopping list.", {"item": TEXT, "quantity": NUMBER}, ["quantity"]),
    "set_light": (
        "Switch a room's light.",
        {"room": TEXT | {"enum": ROOMS}, "state": TEXT | {"enum": ["on", "off"]}},
        [],
    ),
    "track_order": ("Find a parcel.", {"order": NUMBER}, []),
}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": description,
            "parameters": {
                "type": "object",
                "properties": fields,
                "required": [x for x in fields if x not in optional],
            },
        },
    }
    for name, (description, fields, optional) in FUNCTIONS.items()
]

# In each list, of phrasings or of values, every fifth entry is for the test rows alone.
PHRASINGS = {
    "get_weather": """What's the weather in {city}?|Will it rain in {city} on {day}?|forecast for {city}|How warm
        is it in {city}?|Do I need an umbrella in {city} on {day}?|Is it sunny in {city}?|{city} weather, {day}|I
        fly to {city} on {day}. What will the weather be like?|Tell me the temperature in {city}.|How cold does it
        get in {city}?|Check {day}'s forecast for {city}.|Is there snow in {city}?|Should I take a coat to {city}?|
        What is it like outside in {city}?|Any storms coming to {city} on {day}?|How windy will {city} be on {day}?|
        Look up the weather for {city}.|On {day} we hike near {city}. Will it stay dry?|How many degrees is it in
        {city}?|Give me the outlook for {city} this {day}.|Is {city} hot at the moment?|Are we getting frost in
        {city} on {day}?|I'm off to {city}. Do I need sun cream?|What are the conditions in {city} for {day}?|Is
        the sky clear over {city}?|weather {city}|How's the weather over in {city} for {day}?|Is it going to pour
        in {city}?|Would shorts be OK in {city} on {day}?|What's the high in {city} this {day}?|Is it freezing in
        {city}?|Any chance of showers in {city}?|Fetch the {city} forecast.|How humid is {city} today?|Is fog
        expected in {city} on {day}?|Can I have a picnic in {city} on {day}, or will it be wet?|What will the
        temperature be on {day} in {city}?|Is there a heatwave in {city}?|I'm visiting {city}. Should I pack a
        jumper?|Show me the weather report for {city}.|Will {day} be cloudy in {city}?|Is it nice out in {city}?|
        How is the climate in {city} right now?|Tell me if it's raining in {city}.|Will there be thunder over
        {city} on {day}?|Is {day} a good beach day in {city}?|I wonder how chilly {city} is.|temperature {city}
        {day}|What are the skies doing in {city}?|Do they predict hail for {city}?|Find out whether {city} gets
        sunshine on {day}.|How bad is the wind in {city}?|Let me know the forecast for {city}.|Is it mild in {city}
        or do I need gloves?|What does {day} look like in {city}, weather-wise?|My sister lives in {city}. Is it
        snowing there?|Could it drizzle in {city} on {day}?|I'd like to know how hot it gets in {city}.|Should I
        bring a raincoat to {city} on {day}?|Read me the weather in {city}.|Will the roads be icy in {city} on
        {day}?|rain in {city}?|What's the low tonight in {city}?|Are we in for a warm {day} in {city}?|Get me
        today's conditions for {city}.""",
    "set_timer": """Set a timer for {minutes} minutes.|timer {minutes} min|Count down {minutes} minutes.|Wake me in
        {minutes} minutes.|Let me know when {minutes} minutes are up.|Start a {minutes} minute timer.|The cake
        needs {minutes} minutes. Time it.|Ring in {minutes} minutes.|I need an alarm {minutes} minutes from now.|
        Put {minutes} minutes on the clock.|Remind me in {minutes} minutes.|Give me a countdown of {minutes} mins.|
        Beep after {minutes} minutes.|Time my run for {minutes} minutes.|The rice takes {minutes} minutes, so alert
        me then.|Tell me once {minutes} minutes have passed.|{minutes} minutes, starting now.|I'll nap for
        {minutes} minutes. Get me up after.|Ping me in {minutes} mins.|Run a countdown lasting {minutes} minutes.|
        {minutes} minute timer|Alert me in {minutes} minutes.|Can I have a {minutes} min countdown?|Buzz me when
        {minutes} minutes are over.|Set an alarm to go off in {minutes} minutes.|The pasta boils for {minutes}
        minutes. Keep track.|Call me back to work in {minutes} minutes.|Count {minutes} minutes for me.|Start the
        clock: {minutes} mins.|In {minutes} minutes, give me a shout.|I'm taking a {minutes} minute break. Tell me
        when it ends.|Sound a bell after {minutes} minutes.|Nudge me in {minutes} min.|countdown, {minutes} minutes|
        Make a timer that runs {minutes} minutes.|My laundry is done in {minutes} minutes, so warn me.|Notify me
        {minutes} minutes from now.|Let the tea steep {minutes} minutes and then beep.|Stop me after {minutes}
        minutes.|Begin timing {minutes} minutes.|I have {minutes} minutes for this test. Start it.|Chime in
        {minutes} mins.|Say when {minutes} minutes have gone by.|The parking runs out in {minutes} minutes. Remind
        me.|New timer, {minutes} minutes long.|Give me {minutes} minutes and then ring.|Keep time for {minutes}
        minutes while I read.|Signal me after {minutes} mins.|alarm in {minutes} min|Get the egg timer going for
        {minutes} minutes.""",
    "send_message": """Text {name} "{text}"|Send {name} a message: {text}|Tell {name} that {text}.|Message {name}
        and say {text}.|Write to {name} that {text}.|Let {name} know {text}.|Send "{text}" to {name}.|SMS to
        {name}: {text}|Drop {name} a line saying {text}.|Get a note to {name} saying {text}.|Reply to {name} with
        "{text}"|Say to {name} that {text}.|I want to text {name} that {text}.|Inform {name} that {text}.|Shoot
        {name} a text: {text}|Pass this on to {name}: {text}|{name} should hear that {text}. Send it.|Notify {name}
        that {text}.|New message for {name}, "{text}"|Forward "{text}" to {name}.|Warn {name} that {text}.|Send
        word to {name} that {text}.|Ping {name}: {text}|Remind {name} that {text}.|Contact {name} to say {text}.|
        msg {name}: {text}|Can you tell {name} {text}?|Text {name} to say {text}.|Send a text to {name} that reads
        "{text}"|Message for {name}: {text}|Please write "{text}" to {name}.|Make sure {name} knows that {text}.|
        Give {name} the news that {text}.|Answer {name}: {text}|Send {name} this: {text}|DM {name} that {text}.|Get
        in touch with {name} and say {text}.|I need {name} to know {text}.|To {name}: {text}|Fire off a message to
        {name} saying {text}.|Text "{text}" to {name}.|Update {name} that {text}.|Leave {name} a note that {text}.|
        Explain to {name} that {text}.|Write {name} a quick text, "{text}"|Compose a message to {name} which says
        {text}.|Alert {name} that {text}.|Mention to {name} that {text}.|Send an SMS saying {text} to {name}.|Reach
        {name} and tell them {text}.|Could you message {name} with "{text}"?|Report to {name} that {text}.|Get back
        to {name}: {text}|Type "{text}" and send it to {name}.|Relay to {name} that {text}.|text {name} {text}|Send
        {name} a note saying {text}.|I'd like to tell {name} that {text}.|Chat to {name}: {text}|Break it to {name}
        that {text}.""",
    "add_to_list": """Add {item} to the shopping list.|Put {quantity} {item} on my list.|We're out of {item}.|I
        need to buy {quantity} {item}.|Don't let me forget {item} at the shop.|shopping list: {item}|Note down
        {quantity} {item} for the shop.|Remember to get {item}.|Add {quantity} {item}.|Stick {quantity} {item} on
        the grocery list.|We need more {item}.|Write {item} on the list.|My groceries should include {quantity}
        {item}.|Remind me to buy {item}.|We have run low on {item}.|Get {quantity} {item} next time we shop.|Jot
        down {item} for the supermarket.|There are no {item} left, so list them.|{quantity} {item} for the list|I
        have to pick up {quantity} {item} from the store.|Include {item} in this week's shopping.|We could do with
        {quantity} {item}.|Buy {item}.|The pantry has no {item}.|Pop {item} onto my list.|list: {quantity} {item}|
        Can you add {item}?|I want {quantity} {item} from the market.|We finished the {item}.|Make a note to buy
        {quantity} {item}.|Put down {item}.|Shopping: {quantity} {item}|I must get some {item}.|Add {quantity}
        {item} to the groceries.|The {item} are all gone.|We need {quantity} {item}.|Throw {item} in the basket.|
        Don't forget {quantity} {item}.|Pick up {item} on the next shop.|Restock {item}.|Buy {quantity} {item}.|I'm
        short of {item}.|Remind me to get {quantity} {item} at the store.|grocery list, add {item}|The recipe calls
        for {quantity} {item}. List them.|We should buy {item} this week.|Grab {quantity} {item}.|I used up the
        last {item}.|Write down {quantity} {item}.|Tack {item} onto the shopping.|Also {quantity} {item} for the
        trolley.|We're running out of {item}.|Put {item} with the things to buy.|Let's get {quantity} more {item}.|
        My list is missing {item}.|need {quantity} {item}|Time to buy more {item}.|Save {quantity} {item} to my
        shopping list.|I can't find any {item} in the fridge, so we need some.|Plan on buying {quantity} {item}.""",
    "set_light": """Turn {state} the {room} light.|{room} lights {state}|Switch the light {state} in the {room}.|I
        want the {room} lamp {state}.|Flip the lights in the {room} {state}.|Lights {state} in the {room}.|Put the
        {room} light {state}.|The {room} lights should be {state}.|Set the lamp in the {room} to {state}.|Get the
        {room} lighting {state}.|Make sure the light is {state} in the {room}.|In the {room}, turn the lamps
        {state}.|Switch {state} the bulb in my {room}.|I'm by the {room}. Light {state}.|Have the {room} lamp go
        {state}.|Power {state} the {room} lights.|Can the lights go {state} in the {room}?|I'd like the lighting
        {state} in our {room}.|Click the {room} lamp {state}.|We need the light {state} in the {room} now.|light
        {state}, {room}|Could you turn the {room} lights {state}?|Flick the {room} light {state}.|Turn the lamp
        {state} in the {room}.|Switch {state} the lights in the {room}.|Keep the {room} light {state}.|{room} lamp
        {state} please|Leave the lights {state} in the {room}.|Put {state} the lamp in the {room}.|I'm heading to
        the {room}, so lights {state}.|Change the {room} lighting to {state}.|The bulb in the {room} needs to be
        {state}.|Hit the {room} lights {state}.|Let's have the light {state} in the {room}.|Toggle the {room} lamp
        {state}.|All lights {state} in the {room}.|Would you switch the ceiling light {state} in the {room}?|For
        the {room}, lights {state}.|Make the {room} lamps go {state}.|I need the {room} lights {state}.""",
    "track_order": """Where is order {order}?|Track parcel {order}.|Has my package {order} shipped?|status of order
        #{order}|When does delivery {order} get here?|I'm still waiting for order {order}.|Find shipment {order}.|
        My order number is {order}. Is it on its way?|Check on purchase {order}.|What happened to my parcel, number
        {order}?|When will {order} arrive?|Look up delivery no. {order}.|Order {order} is late. Where has it got
        to?|Any news on package {order}?|Is shipment #{order} out for delivery?|Locate my order {order}.|Did the
        courier collect {order} yet?|How far away is parcel {order}?|Give me an update on order {order}.|I bought
        something under reference {order} and it hasn't come.|tracking {order}|Where's my package {order} right
        now?|Has order {order} been sent yet?|Can you trace parcel #{order}?|How is order {order} coming along?|
        Tell me where shipment {order} is.|Is purchase {order} delivered?|I ordered last week, number {order}.
        Where is it?|What's the status of {order}?|Follow up on order no. {order}.|Did {order} leave the warehouse?|
        When should I expect package {order}?|My delivery {order} never turned up.|Chase order {order} for me.|Get
        tracking details for {order}.|order {order}?|How long until parcel {order} comes?|Is {order} still in
        transit?|Show me the progress of shipment {order}.|See if package #{order} was dispatched.|Why hasn't order
        {order} arrived?|What's the ETA for delivery {order}?|I'm expecting a box, ref {order}. Any sign of it?|
        Find out about my order, {order}.|Is the driver near with {order}?|Let me know where parcel {order} has
        reached.|Check the shipping on #{order}.|Will order {order} come today?|The tracking code is {order}. Look
        it up.|Search for my package {order}.""",
}
REPLIES = {  # to the requests that no tool fits
    "Sorry, I have no tool for that.": """Book me a flight to {city}.|Play some jazz.|Who wrote Hamlet?|Order a
        taxi for {name}.|Reserve a table in {city} for {day}.|What is {minutes} times {quantity}?|Translate
        "{text}" into French.|Tell me a joke.|Lock the {room} door.|How many people live in {city}?|How do I cook
        {item}?|Call {name}.|Pay {name} {minutes} dollars.|What is the news?|Vacuum the {room}.|How far is it to
        {city}?|When is {name}'s birthday?|Turn up the volume.|Write a poem about {item}.|How many calories are in
        {item}?|Find me a hotel in {city}.|Open the {room} window.|What is my bank balance?|Recommend a film for
        {day}.|Who won the match yesterday?|What is the capital of Peru?|Cancel my meeting on {day}.|Are {item}
        good for you?|Take a photo.|Print my boarding pass.|Show me a map of {city}.|Explain how rainbows form.|
        Where does {name} work?|Turn {state} the television.|Convert {minutes} miles to kilometres.|What should I
        see in {city}?|Delete my emails.|Paint the {room} blue.|Why is the sea salty?|Read me a story.|Get {name} a
        train ticket.|Switch {state} the radio.|What time is it in {city}?|Sing me a song.|How old is {name}?|Order
        a pizza.|Heat the {room} to {quantity} degrees.|Who is the mayor of {city}?|Spell the word necessary.|Where
        do {item} come from?|Move my dentist visit to {day}.|Turn the {room} fan {state}.|Rent a car in {city}.|
        What does this word mean?|Add {minutes} and {quantity}.|Block {name}.|Give me a recipe with {item}.|Skip
        this track.|How tall is Everest?|Is the museum in {city} open on {day}?|Make me a coffee.|Start a video
        call with {name}.|Tidy the {room}.|What language do they speak in {city}?|How long do {item} keep?|Transfer
        {order} euros to {name}.|Help me with my homework.|What's on TV on {day}?|Put the heating {state}.|Draw a
        cat.|Give me directions to {city}.|Water the plants.|Who invented the telephone?|Book {name} a haircut.|
        What is the price of gold?|Teach me some Spanish.|Close the blinds in the {room}.|Summarise this article.|
        Tell me about the history of {city}.|Roll a die.""",
    "Hello! What can I do for you?": "Hello!|Hi there|Good morning.|Hey, are you there?|Good evening!|How are you?|Hi",
    "You're welcome.": "Thanks!|Thank you so much.|Great, cheers.|That's all, thanks.|Much appreciated.|Perfect, ta.",
}
VALUES = {
    "city": """Paris|Lima|Oslo|Cairo|Denver|Tokyo|Leeds|Nairobi|San Diego|Porto|Hanoi|Quebec|Milan|Perth|Cape Town|
        Dublin|Austin|Krakow|Mumbai|Seville|New York|Bergen|Lagos|Zurich|Osaka|Boston|Riga|Buenos Aires|Glasgow|
        Tallinn|Accra|Munich|Toronto|Naples|San Jose|Vienna|Manila|Cork|Hong Kong|Utrecht|Athens|Bogota|Lyon|Seoul|
        Adelaide|Ghent|Tunis|Las Vegas|Prague|Malmo|Madrid|Chicago|Jakarta|Bristol|Santiago|Kyoto|Warsaw|Dakar|
        Houston|Turin|Auckland|Ankara|Calgary|Valencia|Tel Aviv|Hamburg|Havana|Pune|Geneva|Sheffield|Kuala Lumpur|
        Brno|Quito|Tampa|Marseille|Helsinki|Durban|Taipei|Salt Lake City|Bilbao|Amman|Ottawa|Sao Paulo|York|Lisbon|
        Busan|Omaha|Bremen|Kampala|Palm Springs""",
    "name": """Anna|Ben|Carlos|Dana|Elif|Farid|Grace|Hugo|Ines|Jamal|Kate|Liam|Mei|Noor|Oscar|Priya|Quinn|Rosa|Sam|
        Tariq|Uma|Victor|Wendy|Xavier|Yuki|Zoe|Aunt May|Dr Patel|Mum|Uncle Joe|Ivan|Lucy|Omar|Nina|Felix|Greta|Tom|
        Aisha|Pablo|Helen|Dad|Kofi|Mr Jones|Sofia|Marek|Alice|Bruno|Chloe|Dmitri|Emma|Fatima|George|Hana|Isaac|
        Julia|Ken|Leila|Mateo|Nadia|Owen|Paula|Raj|Sven|Tessa|Umar|Vera|Will|Ximena|Yusuf|Zara|Mrs Lee|Grandpa|
        Coach Ray|Amir|Bea|Colin|Divya|Ethan|Freya|Gus|Harriet|Igor|Jin|Kirsten|Lars|Molly Brown|Nikos|Olga|Peter
        Hall|Ruth""",
    "item": """apples|eggs|lemons|bagels|carrots|batteries|onions|tins of beans|bananas|paper towels|tomatoes|
        peppers|light bulbs|yoghurts|avocados|potatoes|sponges|bin bags|pears|cans of soup|noodles|limes|tea bags|
        sausages|cucumbers|crackers|mushrooms|bread rolls|peaches|candles|oranges|napkins|bottles of water|leeks|
        frozen pizzas|olives|biscuits|razors|sweet potatoes|mangoes|grapes|muffins|toothbrushes|plums|tortillas|
        cartons of milk|radishes|cookies|fish fingers|kiwis|envelopes|pumpkins|chicken wings|dates|jars of jam|
        walnuts|tissues|burgers|cabbages|bars of soap|waffles|figs|rice cakes|prawns|coffee pods|turnips|croissants|
        matches|packs of butter|cherries|nappies|melons|pretzels|lentils|boxes of cereal""",
    "text": """I'm running late|dinner is ready|the meeting has moved|I'll be home at six|the keys are under the
        mat|we won the game|the train is delayed|I miss you|the car is fixed|the dog needs a walk|it is raining
        here|the parcel came|I can't make it|lunch is on me|the tickets are booked|we need more milk|the door is
        open|I landed safely|the class is cancelled|my phone is nearly dead|the kids are asleep|I got the job|the
        party starts at 8|the rent is paid|we are on our way|the lights are still on|I found your scarf|the shop is
        closed|I'll call tomorrow|the plumber comes at 10|practice ends early|I left 5 minutes ago|the report is
        done|your bike is outside|the film was great|grandma says hello|the bus never came|I feel much better|we
        have a new address|the oven is broken|the cat is at the vet|I forgot my wallet|our flight leaves at noon|
        the soup needs salt|everyone is waiting|I passed the exam|the boiler works again|tennis is off|you were
        right|the baby has a cold|I'm stuck in traffic|the spare room is free|we sold the sofa|the code is 4417|my
        shift ends at nine|the garden looks lovely|I lost the receipt|the concert was moved to May|nobody answered|
        there is cake in the fridge|I'm at the library|the invoice went out|we can start without you|the wifi is
        down|it was good to see you|the painter wants cash|I took the blue bag|school shuts early|the photos are
        online|I owe you a coffee""",
}
NUMBERS = {"minutes": range(2, 121), "quantity": range(2, 31), "order": range(1000, 100_000)}
OPENERS = ["", "", "", "Hey, ", "OK. ", "", "", "Hi! ", "Quick one: ", ""]
OUTCOMES = {  # a result of each tool, and the reply to it
    "get_weather": ({"sky": "cloudy"}, "Expect clouds in {city}."),
    "set_timer": ({"started": True}, "Your timer of {minutes} minutes is running."),
    "send_message": ({"sent": True}, "I sent it to {name}."),
    "add_to_list": ({"added": True}, "I put {item} on the list."),
    "set_light": ({"done": True}, "The {room} light is {state}."),
    "track_order": ({"status": "shipped"}, "Order {order} has shipped."),
}


def entries(text: str) -> list[str]:
    return [" ".join(entry.split()) for entry in text.split("|")]


class Writer:
    """Draws the rows of one side."""

    def __init__(self, seed: str, *, for_test: bool) -> None:
        self.draws, self.for_test = random.Random(seed), for_test

    def pick(self, choices: Sequence[Value]) -> Value:
        while ((place := self.draws.randrange(len(choices))) % 5 == 4) != self.for_test:
            pass
        return choices[place]

    def request(self, phrasings: str) -> tuple[str, Json]:
        """Returns a request, and the values that it names."""
        phrasing, choice = self.pick(entries(phrasings)), self.draws.choice
        values: Json = {"day": choice(DAYS), "room": choice(ROOMS), "state": choice(["on", "off"])}
        values |= {name: self.pick(entries(text)) for name, text in VALUES.items()}
        values |= {name: self.pick(numbers) for name, numbers in NUMBERS.items()}
        return phrasing.format(**values), {name: value for name, value in values.items() if f"{{{name}}}" in phrasing}

    def messages(self) -> list[Json]:
        """Returns a conversation. A fifth have no call, a tenth have two, and some go on to the result."""
        kind, opener = self.draws.random(), self.draws.choice(OPENERS)
        if kind < 0.2:
            (reply,) = self.draws.choices(list(REPLIES), [8, 1, 1])
            question = opener + self.request(REPLIES[reply])[0]
            return [{"role": "user", "content": question}, {"role": "assistant", "content": reply}]
        names = self.draws.sample(list(FUNCTIONS), 2 if kind < 0.3 else 1)
        requests = [self.request(PHRASINGS[name]) for name in names]
        calls = [
            {"id": f"call_{at}", "type": "function", "function": {"name": name, "arguments": json.dumps(values)}}
            for at, (name, (_, values)) in enumerate(zip(names, requests, strict=True))
        ]
        question = opener + self.draws.choice(["\n", " Also: ", " And another thing. "]).join(x for x, _ in requests)
        messages: list[Json] = [{"role": "user", "content": question}, {"role": "assistant", "tool_calls": calls}]
        if kind > 0.88:
            result, reply = OUTCOMES[names[0]]
            messages.append({"role": "tool", "tool_call_id": "call_0", "content": json.dumps(result)})
            messages.append({"role": "assistant", "content": reply.format(**requests[0][1])})
        return messages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write the two files")
    parser.add_argument("--train", type=int, default=1000, help="the number of training rows (default: %(default)s)")
    parser.add_argument("--test", type=int, default=200, help="the number of test rows (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for split, count in (("train", arguments.train), ("test", arguments.test)):
        writer = Writer(f"{split} {arguments.seed}", for_test=split == "test")
        rows = ({"messages": writer.messages(), "tools": TOOLS} for _ in range(count))
        path = arguments.folder / f"{split}.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        print(f"Wrote {count:,} rows to {path}")


if __name__ == "__main__":
    main()
