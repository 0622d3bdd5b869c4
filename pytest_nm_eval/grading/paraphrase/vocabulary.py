"""The words that grader v3 knows. They are part of its definition: a change is a new version.

The lists are model-written. A word stands for all its forms.
"""

# Grammar, and what reviewers say around any issue. These words weigh nothing.
FILLER = """
about above across after again against all almost along already also although always am among an
and another any anything anyway are aren around as at be because been before behind being below
beside between both but by can cannot could couldn did didn do does doesn doing don done down due
during each eg either else elsewhere enough etc even ever every everything few for from further had
has hasn have haven having he her here his how however ie if in inside into is isn it its itself
just let ll many may maybe me might more most much must my neither no nor not now of off often on
one onto or other otherwise our out over own per perhaps quite rather re really same several shall
she should shouldn since so some something sometimes still such than that the their them then there
therefore these they thing this those though through thus to too toward under unless until up upon
us ve very via vs was wasn we well were what whatever when whenever where whereas whether which
while who whose why will with within without won would wouldn yet you your

able actual actually additionally advise affect agree anyone appear apply approach appropriate
appropriately avoid bad believe best better blocker bug careful cause certain clarify clarity
clearly code codebase come concern confirm consider correctly critical current currently definitely
deserve discuss easier easily easy effectively ensure especially essentially everyone example
explain feel fine fix follow furthermore general generally give given glad go good great happen
happy hard harder help helpful honestly hope idea ideally impact important improve indeed instead
intend intended intent intentional introduce issue keep kindly know lead like likely little look
made maintain maintainability make matter mean mention minor moreover necessarily necessary need
nice nit notice obvious occur okay ought overall particular please possible possibly potential
potentially pr prefer pretty probably problem proper properly pull readability reason reasonable
recommend reviewer risk say scenario see seem simple simply situation small solution someone
somewhat soon suggest suggestion sure take tell thank think thought typically understand unexpected
unexpectedly unintended usage use useful usually want way wonder work worth worthwhile
"""

# What could be said of any program. These words weigh less, and do not make a finding concrete.
GENERIC = """
accept access add address allow api application argument assert assertion assume atomic attribute
behave behavior block boolean bound boundary branch break broad broken bypass cache call caller
case catch change check class clean cleanup clear close comment commit compatibility compile
complete concurrent condition config confuse consistent constant context contract correct corrupt
cover coverage crash create data database dead debug default define dependency dereference detail
developer dictionary diff different directly disable docstring document documentation duplicate
early edge element empty enable entry environment error exception execute exist exit expect
explicit fail failure fallback false feature field file first flag flaky format function future get
guard handle handler hardcoded hide id ignore implement implementation import improper include
incomplete inconsistent incorrect index inefficient initialize input instance insufficient
interface invalid item key lack last leak leave level limit line list load lock log logic longer
loop match memory merge message method mislead mismatch missing modify module multiple name never
new note null number object old once only operation option order original output parameter pass
path pattern perform performance permission place point pointer prevent previous process production
project propagate provide query question race raise read reader receive redundant reference
regression release rely remain remove replace request require resource response rest result return
review right run runtime safe sanitize security service set share silently skip specific stale
start state step store string support system team test thread throw time timeout true try two type
typo uncaught unchecked undefined unhandled uninitialized unnecessary unreachable unsafe unused
unvalidated update user valid validate validation value variable verify vulnerability write wrong
zero
"""

# Each line holds words that reviewers use for one thing. They count as the first.
SYNONYMS = """
null nil none npe nullpointerexception nonetype nullptr
concurrent concurrency simultaneous parallel
lock mutex synchronize synchronization unsynchronized
raise throw thrown threw
wrong incorrect erroneous
missing absent omit lack
parameter argument param arg
function method func
call invoke invocation
remove delete deletion removal
typo misspell misspelt spelling
stale outdated
dictionary dict
config configuration configure
documentation docstring javadoc doc
inconsistent inconsistency mismatch
behavior behaviour
initialize initialise init initialization
database db
id identifier
"""
