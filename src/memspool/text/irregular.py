"""English forms that no stemmer relates. A question says "did buy" where its answer says "bought".

Forms that are also other common words, such as "left", "saw" and "rose", are not here.
"""

_FORMS = """
become became, begin began begun, bend bent, blow blew blown, break broke broken, bring brought,
build built, burn burnt, buy bought, catch caught, choose chose chosen, come came, deal dealt,
dig dug, draw drew drawn, dream dreamt, drink drank drunk, drive drove driven, eat ate eaten,
fall fell fallen, feed fed, feel felt, fight fought, find found, fly flew flown,
forget forgot forgotten, forgive forgave forgiven, freeze froze frozen, get got gotten,
give gave given, go went gone goes, grow grew grown, hang hung, hear heard, hide hid hidden,
hold held, keep kept, know knew known, learn learnt, lend lent, lose lost, make made, mean meant,
meet met, pay paid, ride rode ridden, run ran, say said, see seen, seek sought, sell sold,
send sent, shake shook shaken, shoot shot, show shown, sing sang sung, sit sat, sleep slept,
speak spoke spoken, spend spent, stand stood, steal stole stolen, stick stuck, swim swam swum,
take took taken, teach taught, tell told, think thought, throw threw thrown,
understand understood, wake woke woken, wear wore worn, win won, write wrote written,
child children, foot feet, man men, mouse mice, person people, tooth teeth, woman women
"""

BASE_FORMS = {form: words[0] for words in map(str.split, _FORMS.split(",")) for form in words[1:]}
